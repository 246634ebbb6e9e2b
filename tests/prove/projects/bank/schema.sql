CREATE TABLE accounts (id serial PRIMARY KEY, status text NOT NULL DEFAULT 'open');
CREATE TABLE audit (account_id int REFERENCES accounts ON DELETE CASCADE, status text);
CREATE TABLE letters (id serial PRIMARY KEY, status text);

CREATE FUNCTION keep_audit() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO audit VALUES (NEW.id, NEW.status);
    RETURN NEW;
END $$;
CREATE TRIGGER audited AFTER INSERT OR UPDATE ON accounts
FOR EACH ROW EXECUTE FUNCTION keep_audit();

INSERT INTO accounts (status) VALUES ('open'), ('open');
