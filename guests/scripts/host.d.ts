// What quickjs_main.c gives a script.
declare function print(text: unknown): void;
declare function blocks(): number;
declare function load(source: string, file: string): unknown;
