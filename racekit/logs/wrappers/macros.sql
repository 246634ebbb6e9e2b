CREATE TABLE wrapper_hosts (host UBIGINT);

-- Colour codes, and the marks left by bad bytes and by joining files, carry no meaning.
CREATE MACRO cleaned(text) AS CASE
    WHEN contains(text, chr(65279)) OR contains(text, chr(65533)) OR contains(text, chr(0))
        THEN regexp_replace(text, '\x1b\[[0-9;]*[mK]|[\x{feff}\x{fffd}\x00]', '', 'g')
    WHEN contains(text, chr(27)) THEN regexp_replace(text, '\x1b\[[0-9;]*[mK]', '', 'g')
    ELSE text
END;

-- journalctl gives a message that has control characters as a list of its bytes.
CREATE MACRO journal_text(message) AS CASE
    WHEN regexp_full_match(message, '\[\d+(,\d+)*\]') THEN try(decode(unhex(array_to_string(
        list_transform(message::INTEGER[], lambda byte: printf('%02x', byte)), ''
    )), 'ignore'))
    ELSE message
END;
