"""Measuring how much a model depends on a cue. Nothing here judges whether that is too much.

A *cue* is a feature of a text that a model might use as a shortcut, such as a word, a format or a topic.
`contrasts` sets rows with a cue against rows without it, and `editing` makes such rows by editing texts.
`responses` scores a model on rows with a bootstrap, and `table` turns those scores into a cue's effect.
`scored` keeps rows together with a model's logits and hidden states.
"""
