"""Runs jobs on Ray. No other package imports Ray.

A module imports only from its own row and those below.

    runner, submission, from_python, node    the ways in
    on_ray, small_work                       the platform that a job is given
    train/, tune/, labelling                 its work, on Ray Train, Tune and Data
    cluster, resources, scratch              the nodes, and what a job takes of them
    variables, ray_internals                 Ray's settings, and its private parts
"""
