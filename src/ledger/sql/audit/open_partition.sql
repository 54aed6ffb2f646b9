-- It opens a moment from now, by when every connection knows of it.
INSERT INTO audit_partitions VALUES ($1, now() + interval '1 second')
