// Checks the OpenAPI description on stdin against the official schema, and that its references resolve.
import { json } from "node:stream/consumers";
import { Validator } from "@seriousme/openapi-schema-validator";

const validator = new Validator();
const { valid, errors } = await validator.validate(await json(process.stdin));
console.log(JSON.stringify({ valid, errors, version: validator.version }));
