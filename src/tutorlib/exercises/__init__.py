"""The exercises of every lesson, their hints and solutions, and the grader."""
