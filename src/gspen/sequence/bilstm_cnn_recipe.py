"""How the default recipe trains the network of the encoder "bilstm-cnn"."""

from gspen.training.recipes import Stage

# Under a scheme the loss is already a CRF's, over the legal paths, so the transitions can wait for
# a stage of their own.
BILSTM_CNN_SCORES = Stage(
    part="scores",
    hidden=(128,),
    dropout=0.5,
    input_dropout=0.4,
    learning_rate=8e-3,
    schedule="linear",
    weight_decay=0.1,
    clip=5.0,
    batch_size=64,
    epochs=25,
)
