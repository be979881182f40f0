-- A shop as it was before any workflow came to it. This runs on SQLite and on PostgreSQL.
CREATE TABLE orders (id text PRIMARY KEY, address text NOT NULL);
CREATE TABLE holds (order_id text PRIMARY KEY REFERENCES orders (id), reason text NOT NULL);
CREATE TABLE stock (sku text PRIMARY KEY, units integer NOT NULL CHECK (units >= 0));

INSERT INTO orders VALUES ('A1', '1 Old Road, Springfield'), ('A2', '5 Mill Lane, Springfield');
INSERT INTO holds VALUES ('A1', 'address to be confirmed'), ('A2', 'address to be confirmed');
INSERT INTO stock VALUES ('mug', 100), ('pen', 100);
