"""Recording CUDA programs through NVIDIA's Compute Sanitizer API.

`capture` and all that it imports use the standard library alone, so they run where only the CUDA toolkit is installed.
"""
