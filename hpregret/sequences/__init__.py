"""From the user's labels, gaps and groups to the numbers that the compiled core sees."""
