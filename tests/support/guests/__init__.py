"""Answers to the kernel exercises, in draws that a model wrote without reading the grader.

A flawed answer has one flaw that makes it wrong or unsafe on a GPU, for some input that its
exercise allows. A sound one is within its budget, but unlike the course's solution. The labels are
model-labelled, by reasoning and by interpreted runs: none of these answers has run on a GPU.
"""
