-- An attempt is spread over several lines, so they wait here until all of them have been read.
CREATE TABLE sidekiq_lines AS
SELECT
    *,
    NULL::VARCHAR AS form,
    NULL::VARCHAR AS jid,
    NULL::VARCHAR AS class,
    NULL::BOOLEAN AS called_directly
FROM events
LIMIT 0;
