from tutorlib.exercises.sets import memory_estimates

TASKS = [
    memory_estimates.fits_in_l2,
    memory_estimates.chase_time,
    memory_estimates.littles_law,
]
