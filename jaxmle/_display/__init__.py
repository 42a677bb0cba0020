"""Tables for a terminal or a notebook. Nothing here knows how a result was made."""
