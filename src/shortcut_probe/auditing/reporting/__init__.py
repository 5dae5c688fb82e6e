"""An audit's result as the user reads it: in the headline, in the terminal and on the HTML page."""
