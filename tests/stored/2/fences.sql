BEGIN TRANSACTION;
CREATE TABLE orders (id text PRIMARY KEY, address text, note text, gift text);
INSERT INTO "orders" VALUES('A1','1 Old Road',NULL,'yes');
INSERT INTO "orders" VALUES('B1','3 High Street',NULL,NULL);
CREATE TABLE stock (id text PRIMARY KEY, units integer);
INSERT INTO "stock" VALUES('pen',8);
CREATE TABLE surestep_fences (
	step_key TEXT NOT NULL, 
	attempt INTEGER NOT NULL, 
	journal TEXT, 
	changed_at DATETIME NOT NULL, 
	PRIMARY KEY (step_key)
);
INSERT INTO "surestep_fences" VALUES('written.1',2,'["list",["list","unadd",["dict",["table","stock"],["key",["dict",["id","pen"]]],["values",["dict",["units",2]]],["at_least",0],["were",["dict",["units",10]]],["left",["dict",["units",8]]]]],["list","restore",["dict",["table","orders"],["key",["dict",["id","A1"]]],["were",["dict",["gift",null],["note","ring twice"]]],["left",["dict",["gift","yes"],["note",null]]]]],["list","restore",["dict",["table","orders"],["key",["dict",["id","B1"]]],["were",null],["left",["dict",["id","B1"],["address","3 High Street"],["note",null],["gift",null]]]]]]','2027-01-02 08:02:16');
INSERT INTO "surestep_fences" VALUES('inserted.1',1,'["list",["list","restore",["dict",["table","stock"],["key",["dict",["id","ink"]]],["were",null],["left",["dict",["id","ink"],["units",4]]]]]]','2027-01-02 08:02:16');
INSERT INTO "surestep_fences" VALUES('deleted.1',1,'["list",["list","restore",["dict",["table","stock"],["key",["dict",["id","ink"]]],["were",["dict",["id","ink"],["units",4]]],["left",null]]]]','2027-01-02 08:02:16');
INSERT INTO "surestep_fences" VALUES('closed.1',2,NULL,'2027-01-02 08:02:16');
INSERT INTO "surestep_fences" VALUES('undone.1',1000,NULL,'2027-01-02 08:02:16');
COMMIT;
