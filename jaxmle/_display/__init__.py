"""Tables for a terminal or a notebook, and figures. Nothing here knows how a result was made."""
