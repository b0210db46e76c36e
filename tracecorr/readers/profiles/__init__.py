"""What the readers of profiles share: one process's events in, its tables and Parquet file out.

A reader packs its events into a `Spill`, naming them through a `Catalogue`, and calls `sweep`.
`reduced.assemble_ranks` then makes a Run of the processes.
"""
