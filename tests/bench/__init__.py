"""Speed and scale, each figure beside a peer or a bare write from the same run. hack/bench runs it."""
