CREATE OR REPLACE TEMP TABLE block AS SELECT * REPLACE (cleaned(text) AS text) FROM block;
