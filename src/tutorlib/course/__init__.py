"""Running the notebooks as a whole: recording them, checking them, and drawing their figures."""
