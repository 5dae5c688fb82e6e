"""The zoo: small models whose shortcuts are known, on which the audit and the repair are measured.

`tasks` loads the data sets, `biases` puts a shortcut into them, `members` lists the models, and `training`
builds them. `pairs` adds real pairs of corpora. The other modules audit or repair the models, and `pages`
reports the figures. results/measured/detection.md describes the method.
"""
