"""Linear probes of a model's hidden states: arrays go in, and numbers come out.

A *probe* is a logistic regression that predicts a property of a text from its hidden state. `entanglement`
and `separability` are the two measures built on probes, and `logistic` and `softmax` are their solvers.
`words` is the control that uses no model, and `arrays` checks what users pass in.
"""
