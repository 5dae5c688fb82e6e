"""The folders that commands and studies write their results to."""
