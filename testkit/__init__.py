"""What the tests and the benchmarks share. It is not part of the installed package.

simulated/  jobs with known answers, computed without running anything
writers/    synthetic files in each format that tracecorr reads
real/       real jobs on this machine: forked ranks, several hosts, planted faults
programs/   what those jobs run, in processes of their own
"""
