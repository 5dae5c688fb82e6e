"""What a study will need, for `shortcut-probe plan` and for the requests that its jobs make on a cluster.

forecast  the text that `plan` prints
needs     its lines on disk, GPU memory and submissions
reasons   why each job has to run
costs     the time, memory and disk of one job
profile   the limits that a Snakemake profile sets
gpus      the kinds of GPU that a profile can name
grouping  which jobs share a submission, or a local machine
"""
