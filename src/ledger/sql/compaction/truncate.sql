SELECT FROM truncate_table($1)
