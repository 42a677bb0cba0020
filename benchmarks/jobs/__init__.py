"""One module for each job. Its ``run(quick)`` yields races."""
