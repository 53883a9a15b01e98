// The service that the Connect clients and server share. servers/grpcio_server.py serves it too.
const { create, createFileRegistry } = require('@bufbuild/protobuf');
const { FileDescriptorProtoSchema, file_google_protobuf_wrappers } = require('@bufbuild/protobuf/wkt');

const strings = { inputType: '.google.protobuf.StringValue', outputType: '.google.protobuf.StringValue' };
const method = [
  { name: 'Work', ...strings },
  { name: 'Watch', ...strings, serverStreaming: true },
];
const file = create(FileDescriptorProtoSchema, {
  name: 'compat.proto',
  package: 'compat',
  syntax: 'proto3',
  dependency: ['google/protobuf/wrappers.proto'],
  service: [{ name: 'App', method }],
});

module.exports = createFileRegistry(file, () => file_google_protobuf_wrappers).getService('compat.App');
