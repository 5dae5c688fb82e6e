"""How much does a model depend on a cue? This measures, and passes no judgement."""
