"""For each lesson, what its exercises are graded by (.py) and what learners are shown (.md)."""
