//! The lanes that the settings add: their settings, their bindings and their partitions.

use std::collections::HashMap;

use sqlx::types::Json;
use sqlx::{query_file, query_file_as};

use super::stores::AddedLaneStore;
use super::{Write, column};
use crate::broker::Binding;
use crate::config::LaneSettings;
use crate::fault::Result;
use crate::message::{Lane, LaneName, RunToken};

#[derive(Debug)]
pub struct AddedLane {
    pub name: String,
    /// Those of the worker that started last.
    pub settings: Json<LaneSettings>,
    pub bindings: Json<Vec<Binding>>,
    pub problem: Option<String>,
    /// The last worker to start, or one that runs, has it in its settings.
    pub is_served: bool,
}

impl<Access> AddedLaneStore<'_, Access> {
    pub async fn list(self) -> Result<Vec<AddedLane>> {
        let select = query_file_as!(AddedLane, "src/ledger/sql/added_lanes/all.sql");
        Ok(select.fetch_all(self.tx.sql()).await?)
    }

    /// The token that each lane's marks in Redis carry.
    pub async fn tokens(self) -> Result<HashMap<String, RunToken>> {
        let rows =
            query_file!("src/ledger/sql/added_lanes/tokens.sql").fetch_all(self.tx.sql()).await?;
        Ok(rows
            .into_iter()
            .map(|row| (row.name, self.tx.mark_token(RunToken(row.token))))
            .collect())
    }
}

impl AddedLaneStore<'_, Write> {
    /// Lets one transaction at a time change a lane's topology.
    pub async fn lock(self, name: &str) -> Result<Option<AddedLane>> {
        query_file!("src/ledger/sql/added_lanes/lock.sql", name).fetch_one(self.tx.sql()).await?;
        Ok(self.tx.added_lanes().list().await?.into_iter().find(|lane| lane.name == name))
    }

    /// False if the lane exists with another kind. Then nothing is stored.
    pub async fn store_settings(self, name: &str, settings: &LaneSettings) -> Result<bool> {
        let store = query_file!("src/ledger/sql/added_lanes/store.sql", name, Json(settings) as _);
        Ok(store.execute(self.tx.sql()).await?.rows_affected() > 0)
    }

    /// Records that these are the lane's partitions and bindings. Any other partition is retired.
    pub async fn store_wiring(
        self,
        name: &str,
        partitions: &[Lane],
        bindings: &[Binding],
    ) -> Result<()> {
        query_file!(
            "src/ledger/sql/added_lanes/wired.sql",
            name,
            column(partitions, |lane| lane.name.as_str()) as Vec<&str>,
            Json(bindings) as _,
        )
        .execute(self.tx.sql())
        .await?;
        Ok(())
    }

    pub async fn store_problem(self, name: &str, problem: Option<&str>) -> Result<()> {
        query_file!("src/ledger/sql/added_lanes/problem.sql", name, problem)
            .execute(self.tx.sql())
            .await?;
        Ok(())
    }

    /// False if its outbox is not empty. Then it stays.
    pub async fn delete_partition(self, partition: &LaneName) -> Result<bool> {
        let delete = query_file!("src/ledger/sql/lanes/delete.sql", partition.as_str());
        Ok(delete.fetch_one(self.tx.sql()).await?.is_deleted)
    }

    pub async fn delete(self, name: &str) -> Result<()> {
        query_file!("src/ledger/sql/added_lanes/delete.sql", name).execute(self.tx.sql()).await?;
        Ok(())
    }
}
