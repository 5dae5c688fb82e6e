cores: all
# Settings and code versions are in every artefact's path, so an edited rule must not retrain.
rerun-triggers: [mtime]
rerun-incomplete: true
