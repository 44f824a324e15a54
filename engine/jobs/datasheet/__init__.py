"""`datasheet run`: plain reads, writes and metadata operations, as fio and mdtest make them, in repeated trials."""
