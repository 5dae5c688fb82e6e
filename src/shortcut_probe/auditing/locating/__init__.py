"""Where a shortcut's fault lies, in the model's head or in its encoder, and what a new head does about it.

`diagnosis.py` runs the steps. It takes the rows on which the fault shows (`hard_rows.py`), probes their
hidden states (`location.py`), and refits the head (`new_head.py`). If that is not enough, `retraining.py`
writes a study that trains the model again.
"""
