"""The default first stage of a stacked model. It describes the network among the base models."""

from gspen.training.recipes import Stage

BLEND = Stage(
    part="scores",
    network="blend",
    hidden=(512,),
    dropout=0.5,
    input_dropout=0.2,
    learning_rate=2e-3,
    weight_decay=0.01,
    averaging=0.9,
    batch_size=32,
    patience=4,
)
