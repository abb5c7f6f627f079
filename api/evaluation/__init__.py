"""Evaluation of planning against simpler approaches."""
