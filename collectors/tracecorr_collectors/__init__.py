"""Everything that runs on the training hosts. It records and never diagnoses.

Code that runs inside a rank uses only the standard library and the job's own frameworks, and stays
valid on Python 3.8, because the job's environment is not ours.
"""

__version__ = "0.1.0"
