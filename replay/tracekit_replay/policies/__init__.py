"""What-ifs. A policy is a function from a Scene to a Plan (plan.py), named by one line of registry.py."""
