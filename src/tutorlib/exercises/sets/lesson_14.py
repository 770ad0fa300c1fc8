from tutorlib.exercises.sets import system_estimates

TASKS = [
    system_estimates.kernel_energy,
    system_estimates.edp_of_a_chain,
    system_estimates.fused_edp,
    system_estimates.optimizer_energy,
]
