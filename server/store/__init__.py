"""Everything that outlives a process: runs, winners, the memo and artifacts, in SQL."""
