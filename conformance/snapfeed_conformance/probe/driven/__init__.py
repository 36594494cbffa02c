"""The suite's own publisher scenarios, played to a real program over real sockets.

The program listens on fixed addresses, so only one copy can run. Scenarios therefore share it: each gets names and
connections of its own, and a *batch* of them is played side by side in one life of the program.

- `trials` fits the suite's scenarios to real time, `sharing` sorts them into batches, and `tagging`
  keeps their names apart.
- `stage` is what a batch shares: the program and its datagram channels. `allowance` says how late its frames may be.
- `actor` plays one scenario on that stage, and keeps its transcript.
- `batch` plays a batch, and has the suite's judge read the transcripts.
- `certify` runs all the batches, and `results` writes the report.
"""
