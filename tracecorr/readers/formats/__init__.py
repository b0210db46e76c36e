"""The formats that tracecorr reads. Each is a folder here that implements `protocol.Reader`."""

from tracecorr.readers.protocol import Format

# The first one present gives the job, and the others join it if they can.
FORMATS = (
    Format("recorded", "a folder from `tracecorr run`"),
    Format("kineto", "PyTorch profiler traces"),
    Format("otf2", "an OTF2 archive from Score-P or EZTrace"),
    Format("nsight", "Nsight Systems SQLite exports"),
    Format("horovod", "a Horovod timeline"),
    Format("timings", "a timings table with the columns rank, name, start_s and duration_s"),
    Format("flight_recorder", "PyTorch flight-recorder dumps"),
    Format(
        "nvidia_smi",
        "logs of nvidia-smi --query-gpu or dmon",
        options=("time_zone", "smi_columns", "gpu_ranks"),
    ),
    Format("nccl_tests", "the output of nccl-tests"),
)
