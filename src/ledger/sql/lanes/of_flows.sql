SELECT name FROM lanes WHERE kind = 'flows'
