from shortcut_probe.effects.scored import score as score  # FORWARD
from shortcut_probe.effects.scored import texts_in as texts_in  # FORWARD
