"""Fine-tuning a classifier, for the studies and for `repair`.

Start at `loop.train`. It takes a `Method` (method.py), whose hooks decide the batches and the loss, and which
holds the `Run` (run.py): the model, the rows and the schedule. The built-in methods are in `methods/`, and
registry.py lists those that a config can name. callback.py stands apart: it serves users of transformers'
Trainer.
"""
