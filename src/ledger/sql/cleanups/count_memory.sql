UPDATE cleanups SET rows_deleted = rows_deleted + $2, forget_after = $3 WHERE id = $1
