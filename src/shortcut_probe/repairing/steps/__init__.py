"""The steps of a repair. Each is one way of making a candidate model that does not follow the cues.

`planner` has what they all share. `network_steps` plans them for a transformers model, which `trainable`
prepares for training. `sklearn_steps` plans them for a scikit-learn model, which `refittable` fits again.
"""
