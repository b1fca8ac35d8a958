"""The task in which a row has several outputs: a set of labels.

Start at `fitting.fit_pipeline` for training, and at `pipeline.LabelSetPipeline` for prediction.
"""
