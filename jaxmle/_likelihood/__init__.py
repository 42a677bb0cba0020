"""The likelihood of a model: its terms, derivatives, expectations and draws."""
