"""An audit's result as the user reads it: in its brief, in the terminal and on the HTML page."""
