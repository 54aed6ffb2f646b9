SELECT term FROM lanes WHERE name = $1 FOR UPDATE
