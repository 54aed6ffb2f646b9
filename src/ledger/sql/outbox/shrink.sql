SELECT FROM shrink_outbox()
