SELECT batches AS "batches: Json<Vec<AdmittedBatch>>", incomplete FROM unacknowledged WHERE queue = $1
