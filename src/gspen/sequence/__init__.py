"""The task in which each position of a sequence has a tag.

Start at `fitting.fit_pipeline` for training, and at `pipeline.SequencePipeline` for prediction.
"""
